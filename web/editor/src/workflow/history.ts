/** Undo and redo over immutable values. */

export interface History<T> {
  past: T[];
  present: T;
  future: T[];
  /** Changes in a row with the same topic, such as keystrokes in one field, are undone together. */
  topic?: string;
}

const STEPS_KEPT = 200;

export function begin<T>(present: T): History<T> {
  return { past: [], present, future: [] };
}

export function advance<T>(history: History<T>, present: T, topic?: string): History<T> {
  if (present === history.present) return history;
  const continues = topic !== undefined && topic === history.topic;
  const past = continues ? history.past : [...history.past, history.present].slice(-STEPS_KEPT);
  return { past, present, future: [], topic };
}

export function undo<T>(history: History<T>): History<T> {
  const { past, present, future } = history;
  const previous = past.at(-1);
  return previous === undefined
    ? history
    : { past: past.slice(0, -1), present: previous, future: [present, ...future] };
}

export function redo<T>(history: History<T>): History<T> {
  const [next, ...future] = history.future;
  return next === undefined ? history : { past: [...history.past, history.present], present: next, future };
}
