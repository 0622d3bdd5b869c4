import type { Doc, DocRepository } from "./types.js";

export async function archive(docs: DocRepository, doc: Doc): Promise<void> {
  if (doc.archivedAt === null) {
    await docs.save({ ...doc, archivedAt: new Date() });
  }
}
