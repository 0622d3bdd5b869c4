import type { Order } from "./order.js";

export interface Payments {
  refund(orderId: string, cents: number): Promise<void>;
}

/** The caller holds the order's lock and saves the result. */
export async function refund(payments: Payments, order: Order): Promise<Order> {
  if (order.status !== "paid") {
    throw new Error(`order ${order.id} is ${order.status}`);
  }
  await payments.refund(order.id, order.totalCents);
  return { ...order, status: "refunded" };
}
