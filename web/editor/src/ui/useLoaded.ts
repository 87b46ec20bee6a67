import { useEffect, useState } from "react";
import { attempt } from "../state/overlays";

/** The result of `load`, which must be the same function until it should be asked again. */
export function useLoaded<T>(load: () => Promise<T>): T | undefined {
  const [value, setValue] = useState<T>();
  useEffect(() => {
    let isCurrent = true;
    attempt(async () => {
      const loaded = await load();
      if (isCurrent) setValue(loaded);
    });
    return () => {
      isCurrent = false;
    };
  }, [load]);
  return value;
}
