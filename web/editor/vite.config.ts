import react from "@vitejs/plugin-react";
import { defineConfig } from "vite";

export default defineConfig({
  base: "/editor/",
  plugins: [react()],
  build: {
    outDir: "../studio/static",
    emptyOutDir: true,
    target: ["chrome123", "firefox125", "safari17.5"],
    license: { fileName: "licences.md" },
    chunkSizeWarningLimit: 1000,
    // The built files are committed, so their names stay the same.
    rolldownOptions: {
      checks: { moduleLevelDirective: false },
      output: { entryFileNames: "editor.js", assetFileNames: "editor[extname]" },
    },
  },
});
