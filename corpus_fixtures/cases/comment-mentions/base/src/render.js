import { escapeHtml } from "./html.js";

function renderComment(comment, members) {
  const author = escapeHtml(members.get(comment.author).displayName);
  return `<li class="comment"><b>${author}</b> ${escapeHtml(comment.text)}</li>`;
}

export function renderThread(comments, members) {
  return `<ul>${comments.map((comment) => renderComment(comment, members)).join("")}</ul>`;
}
