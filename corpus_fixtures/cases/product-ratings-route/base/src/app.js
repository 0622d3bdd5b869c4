import express from "express";

import { getProduct } from "./products.js";

export function createApp(db) {
  const app = express();

  app.get("/products/:sku", (req, res, next) => {
    getProduct(db, req.params.sku)
      .then((product) => res.json(product))
      .catch(next);
  });

  app.use((error, req, res, next) => {
    const status = error.status ?? 500;
    res.status(status).json({ error: status === 500 ? "internal error" : error.message });
  });

  return app;
}
