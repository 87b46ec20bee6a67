/** Small settings that the browser remembers. Where it allows no storage, they last as long as the page. */

const PREFIX = "latentloom:1:"; // the number is the format's version

export function preference(name: string, storage: "localStorage" | "sessionStorage" = "localStorage") {
  let value: string | null = null;
  return {
    get(): string | null {
      try {
        return value ?? window[storage].getItem(PREFIX + name);
      } catch {
        return null;
      }
    },
    set(next: string): void {
      value = next;
      try {
        window[storage].setItem(PREFIX + name, next);
      } catch {
        // `value` has it.
      }
    },
  };
}
