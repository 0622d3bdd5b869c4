"""Twenty small functions, each with a slip and the message of the commit that repairs it."""

FUNCTIONS = """\
def page_count(items, size):
    amount = len(items)
    return (amount + size - 1) // size

def is_adult(person):
    amount = person['age']
    return amount >= 18

def clamp(amount, low, high):
    return max(low, min(amount, high))

def mean(values):
    amount = sum(values)
    return amount / len(values)

def tail(lines, amount):
    kept = lines[-amount:]
    return ''.join(kept)

def may_edit(user, page):
    return user.active and user.id == page.owner

def discounted(amount, percent):
    cut = amount * percent / 100
    return amount - cut

def attempts(action, amount):
    for turn in range(1, amount + 1):
        if action(turn):
            return turn
    return None

def area(box):
    amount = box.width * box.height
    return round(amount, 2)

def newest(posts):
    ordered = sorted(posts, key=date_of, reverse=True)
    return ordered[0]

def expired(token, now):
    amount = token.issued + token.lifetime
    return now > amount

def seconds(hours):
    amount = hours * 3600
    return int(amount)

def setting(config, key):
    found = config.get(key, '')
    return found.strip()

def all_paid(orders):
    for order in orders:
        if not order.paid:
            return False
    return True

def append_log(path, text):
    with open(path, 'a') as log:
        log.write(text)

def totals(rows):
    amount = 0
    for row in rows:
        amount += row.price
    return amount

def share(amount, people):
    if people == 0:
        return 0
    return amount / people

def doubled(values):
    out = []
    for value in values:
        out.append(value * 2)
    return out

def weight(parcel, packing):
    amount = parcel.net + packing
    return amount * parcel.count

def in_stock(shelf, wanted):
    amount = shelf.count - shelf.reserved
    return amount >= wanted
"""

# In the same order: the right text, the wrong text, and the message.
SLIPS = [
    ("(amount + size - 1)", "amount", "Fix the lost last page"),
    (">= 18", "> 18", "fix(age): admit those who are exactly 18"),
    ("max(low", "min(low", "Bugfix: clamp always gave the lower bound"),
    (" / ", " // ", "Correct the rounding of mean"),
    ("[-amount:]", "[amount:]", "[SHOP-12] tail returned the wrong end"),
    (" and ", " or ", "hotfix: anyone could edit any page"),
    ("- cut", "+ cut", "Subtract the discount\n\nFixes #41"),
    ("amount + 1", "amount", "Off-by-one in attempts"),
    ("box.height", "box.width", "BUG: area squares the width"),
    (", reverse=True", "", "Fixed newest returning the oldest post"),
    ("now >", "now <", "🐛 tokens never expire"),
    ("3600", "360", "time: fix the length of an hour"),
    (".get(key, '')", "[key]", "Prevent KeyError on an absent setting"),
    ("if not order", "if order", "Resolve inverted check in all_paid"),
    ("'a'", "'w'", "Don't truncate the log on each write"),
    ("+= row", "= row", "Fixes totals counting only the last row (#77)"),
    ("    if people == 0:\n        return 0\n", "", "Fix crash when there are no people"),
    ("    return out", "        return out", "fix: doubled stopped after one value"),
    ("parcel.net + packing", "parcel.net", "Repair the weight of packed parcels"),
    (
        "return amount",
        "return shelf.count",
        "Reserved goods were sold twice\n\nThis fixes a regression.",
    ),
]
