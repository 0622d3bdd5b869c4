import type { Board } from "./task.js";

export function summarize(board: Board) {
  return {
    name: board.name,
    open: board.tasks.filter((task) => !task.done).length,
  };
}
