from shopfront.orders import list_orders


def order_list(db, customer_id, query):
    rows = list_orders(db, customer_id)
    return 200, {"orders": [dict(row) for row in rows]}
