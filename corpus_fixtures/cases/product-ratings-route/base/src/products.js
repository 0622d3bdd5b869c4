export class NotFound extends Error {
  status = 404;
}

export async function getProduct(db, sku) {
  const { rows } = await db.query("SELECT id, sku, name FROM products WHERE sku = $1", [sku]);
  if (rows.length === 0) {
    throw new NotFound("no such product");
  }
  return rows[0];
}
