/** Models on their way from the catalogue. */

import { create } from "zustand";
import * as api from "../server/api";
import type { Offer, Transfer } from "../server/replies";
import { recheck } from "./checks";

const POLL_MILLISECONDS = 400;

export const useTransfers = create<{ transfers: Transfer[] }>(() => ({ transfers: [] }));

export function transferOf(transfers: Transfer[], offer: Offer): Transfer | undefined {
  return transfers.find(({ folder, name }) => folder === offer.folder && name === offer.name);
}

let timer: ReturnType<typeof setTimeout> | undefined;

function receive(transfers: Transfer[]): void {
  const unfinished = (list: Transfer[]) => list.filter(({ is_running }) => is_running).length;
  if (!unfinished(transfers) || unfinished(transfers) < unfinished(useTransfers.getState().transfers)) recheck();
  useTransfers.setState({ transfers });
  clearTimeout(timer);
  // If the server has gone, reconnecting starts this again.
  if (unfinished(transfers)) timer = setTimeout(() => refreshTransfers().catch(() => {}), POLL_MILLISECONDS);
}

export const refreshTransfers = async () => receive(await api.transfers());
export const download = async (offer: Offer) => receive(await api.download(offer));
