import { ImageOff } from "lucide-react";
import { useState } from "react";
import { thumbnailUrl } from "../server/api";

export function Thumbnail({ url, name }: { url: string; name: string }) {
  const [broken, setBroken] = useState<string>();
  if (broken === url) return <ImageOff role="img" aria-label={`${name} is missing`} />;
  return (
    <img key={url} src={thumbnailUrl(url)} alt={name} loading="lazy" draggable={false} onError={() => setBroken(url)} />
  );
}
