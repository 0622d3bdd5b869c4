export interface Task {
  id: number;
  title: string;
  done: boolean;
  /** Milliseconds since the epoch. Tasks from the old importer have null. */
  dueAt?: number | null;
}

export interface Board {
  name: string;
  /** In the order in which the team arranged them. */
  tasks: Task[];
}
