import type { Losses } from "../server/replies";

const SMOOTHING = 0.85; // a diffusion model's loss mostly shows which noise level was drawn

export function LossCurve({ losses }: { losses: Losses }) {
  const points = losses.filter(([, loss]) => Number.isFinite(loss));
  const [first, last] = [points[0], points.at(-1)];
  if (!first || !last) return null;
  const values = points.map(([, loss]) => loss);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  let average = first[1];
  const smooth = values.map((loss) => {
    average = SMOOTHING * average + (1 - SMOOTHING) * loss;
    return average;
  });
  const x = (index: number) => (100 * ((points[index]?.[0] ?? 0) - first[0])) / (last[0] - first[0] || 1);
  const line = (ys: number[]) =>
    ys.map((y, index) => `${x(index)},${(100 * (high - y)) / (high - low || 1)}`).join(" ");
  return (
    <figure className="loss">
      <svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label="Loss curve">
        <polyline points={line(values)} opacity={0.25} />
        <polyline points={line(smooth)} />
      </svg>
      <figcaption>
        <span>loss {average.toPrecision(3)}</span>
        <span>step {last[0]}</span>
      </figcaption>
    </figure>
  );
}
