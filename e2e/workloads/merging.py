"""A pandas job that joins orders with their customers, and sums them by region."""

import numpy as np
import pandas as pd

ORDERS = 2_000_000
CUSTOMERS = 200_000


def load_orders(random):
    customers = random.integers(0, CUSTOMERS, ORDERS)
    return pd.DataFrame({"customer": customers, "price": random.random(ORDERS), "items": random.integers(1, 9, ORDERS)})


def load_customers(random):
    details = {f"score{index}": random.random(CUSTOMERS) for index in range(12)}
    return pd.DataFrame({"customer": np.arange(CUSTOMERS), "region": random.integers(0, 50, CUSTOMERS), **details})


def join(orders, customers):
    return orders.merge(customers, on="customer")  # The merge


def summarize(joined):
    return (joined["price"] * joined["items"]).groupby(joined["region"]).sum()


def main():
    random = np.random.default_rng(1)
    orders, customers = load_orders(random), load_customers(random)
    for _ in range(3):
        summarize(join(orders, customers))


main()
