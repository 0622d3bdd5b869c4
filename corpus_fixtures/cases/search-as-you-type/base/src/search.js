const form = document.querySelector("#search");
const results = document.querySelector("#results");

function row(article) {
  const item = document.createElement("li");
  item.textContent = article.title;
  return item;
}

async function search() {
  const response = await fetch(`/api/articles?q=${encodeURIComponent(form.q.value)}`);
  results.replaceChildren(...(await response.json()).map(row));
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  search();
});
