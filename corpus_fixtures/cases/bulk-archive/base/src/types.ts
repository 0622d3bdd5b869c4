export interface User {
  id: string;
  workspaceId: string;
}

export interface Doc {
  id: string;
  workspaceId: string;
  title: string;
  archivedAt: Date | null;
}

export interface DocRepository {
  find(id: string): Promise<Doc | undefined>;
  save(doc: Doc): Promise<void>;
}

export interface Reply {
  status: number;
  body?: unknown;
}
