/** The colour of each socket type. The common ones have the hues that ComfyUI's users know. */

const HUES = new Map(
  Object.entries({ MODEL: 300, CLIP: 95, VAE: 22, CONDITIONING: 60, LATENT: 345, IMAGE: 245, MASK: 150 }),
);
const PLAIN = ["*", "INT", "FLOAT", "STRING", "BOOLEAN"];

export function colourOf(socket: string): string {
  if (PLAIN.includes(socket)) return "var(--faint)";
  const hue = HUES.get(socket) ?? [...socket].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 360, 7);
  return `oklch(0.72 0.13 ${hue})`;
}
