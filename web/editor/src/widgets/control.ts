import type { Target } from "../workflow/model";
import type { Input } from "../workflow/schema";

/** What every control in a field is given. */
export interface ControlProps<W> {
  target: Target;
  input: Input;
  widget: W;
  /** As the workflow has it, so it may be of any type, or undefined. */
  given: unknown;
  onChange(value: unknown): void;
}
