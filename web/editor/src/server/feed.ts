/** The server's news of the queue, over a WebSocket that reconnects by itself. */

import { signed } from "./http";
import type { News } from "./replies";

const RETRY_MILLISECONDS = 1000;

interface Listener {
  onOpen(): void;
  onNews(news: News): void;
  onClose(): void;
}

export function follow(listener: Listener): void {
  const socket = new WebSocket(location.origin.replace(/^http/, "ws") + signed("/studio/feed"));
  socket.onopen = listener.onOpen;
  socket.onmessage = ({ data }) => listener.onNews(JSON.parse(data));
  socket.onclose = () => {
    listener.onClose();
    setTimeout(() => follow(listener), RETRY_MILLISECONDS);
  };
}
