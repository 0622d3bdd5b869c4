def list_orders(db, customer_id):
    return db.execute(
        "SELECT id, status, total_cents FROM orders"
        " WHERE customer_id = ? ORDER BY placed_at DESC",
        (customer_id,),
    ).fetchall()
