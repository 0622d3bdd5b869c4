import type { Order } from "./order.js";

const COMMISSION = 0.08;

/** What the marketplace owes a seller for the given orders. */
export function payoutCents(orders: Order[]): number {
  const takings = orders
    .filter((order) => order.status === "paid")
    .reduce((sum, order) => sum + order.totalCents, 0);
  return takings - Math.round(takings * COMMISSION);
}
