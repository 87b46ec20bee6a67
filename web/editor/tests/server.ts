/** A real server in its own process, on loopback, with a data folder of its own. */

import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

export const ROOT = resolve(import.meta.dirname, "../../..");
export const PYTHON = process.env.LATENTLOOM_PYTHON ?? "python3";

export function python(code: string, ...words: string[]): string {
  return execFileSync(PYTHON, ["-c", code, ...words], { cwd: join(ROOT, "tests"), encoding: "utf8" });
}

export class Server {
  readonly data = mkdtempSync(join(tmpdir(), "latentloom-"));
  url = "";
  private process?: ChildProcess;

  constructor(
    private readonly options: string[] = [],
    private readonly variables: Record<string, string> = {},
  ) {}

  addTinyModels(): this {
    const code = `import sys, pathlib, standins
tiny = {"checkpoints": standins.tiny_checkpoint(), "loras": standins.tiny("lora"), "controlnet": standins.tiny("controlnet")}
for folder, tensors in tiny.items():
    standins.write(tensors, pathlib.Path(sys.argv[1], "models", folder, "tiny.safetensors"))`;
    python(code, this.data);
    return this;
  }

  /** After a stop, on the same port again. */
  async start(): Promise<this> {
    const port = this.url ? new URL(this.url).port : "0";
    const settings = ["--port", port, "--data", this.data, "--plugins", join(ROOT, "tests/editor_plugins")];
    const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("LATENTLOOM_"));
    const child = spawn(PYTHON, [join(ROOT, "main.py"), "serve", ...settings, ...this.options], {
      env: { ...Object.fromEntries(inherited), ...this.variables },
      stdio: ["ignore", "ignore", "pipe"],
    });
    this.process = child;
    let log = "";
    this.url = await new Promise((found, failed) => {
      child.on("error", failed).on("exit", () => failed(new Error(`The server ended:\n${log}`)));
      child.stderr.on("data", (text) => {
        if (log.includes(" is at ")) process.stderr.write(text);
        log += text;
        const url = log.match(/ is at (\S+)\n/)?.[1];
        if (url) found(url);
      });
    });
    return this;
  }

  async stop(): Promise<void> {
    if (this.process?.kill("SIGKILL")) await once(this.process, "exit");
  }

  async remove(): Promise<void> {
    await this.stop();
    rmSync(this.data, { recursive: true, force: true, maxRetries: 5 });
  }
}
