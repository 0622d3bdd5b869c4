import { archive } from "./archive.js";
import type { DocRepository, Reply, User } from "./types.js";

export async function getDoc(docs: DocRepository, user: User, id: string): Promise<Reply> {
  const doc = await docs.find(id);
  if (!doc || doc.workspaceId !== user.workspaceId) {
    return { status: 404 };
  }
  return { status: 200, body: doc };
}

export async function archiveDoc(docs: DocRepository, user: User, id: string): Promise<Reply> {
  const doc = await docs.find(id);
  if (!doc || doc.workspaceId !== user.workspaceId) {
    return { status: 404 };
  }
  await archive(docs, doc);
  return { status: 204 };
}
