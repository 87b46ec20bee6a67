import { ImageOff } from "lucide-react";
import { useState } from "react";
import { thumbnailUrl } from "../server/api";
import { useJobs } from "../state/jobs";

export function Thumbnail({ url, name }: { url: string; name: string }) {
  const attempt = `${url} ${useJobs(({ isOffline }) => isOffline)}`; // a server that comes back is asked again
  const [failed, setFailed] = useState<string>();
  if (failed === attempt) return <ImageOff role="img" aria-label={`${name} is missing`} />;
  return (
    <img
      key={url}
      src={thumbnailUrl(url)}
      alt={name}
      loading="lazy"
      draggable={false}
      onError={() => setFailed(attempt)}
    />
  );
}
