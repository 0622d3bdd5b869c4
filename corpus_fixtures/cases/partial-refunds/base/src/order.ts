export type Status = "pending" | "paid" | "refunded" | "cancelled";

export interface Order {
  id: string;
  status: Status;
  totalCents: number;
}
