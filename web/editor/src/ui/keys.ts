/** Key bindings, in tinykeys' notation, as they are printed on a keyboard. */

export const IS_MAC = /Mac|iPhone|iPad/.test(navigator.platform);
const NAMES: Record<string, string> = {
  $mod: IS_MAC ? "⌘" : "Ctrl",
  Alt: IS_MAC ? "⌥" : "Alt",
  Control: "Ctrl",
  Equal: "=",
  Minus: "−",
  Escape: "Esc",
};

export function spelled(binding: string): string {
  const keys = binding.replace("Shift+?", "?").split("+");
  return keys.map((key) => NAMES[key] ?? key.replace(/^Key/, "").replace(/^.$/, (it) => it.toUpperCase())).join("+");
}

export function isTyping({ target }: Event): boolean {
  return target instanceof Element && target.matches("input:not([type=checkbox]), textarea, select");
}
