"""A pretend shop's workflow, with branches, maps and a join."""

import random
import time

from fractor_django import BusinessError, Context, Workflow, job


class CloseTheDay(Workflow):
    """Matches the day's orders with the bank's statement, and writes up the books."""

    orders: int = 60
    notify: bool = True

    @job
    def fetch_orders(self, ctx: Context) -> list[int]:
        time.sleep(0.4)
        return list(range(1, self.orders + 1))

    @job
    def fetch_statement(self, ctx: Context) -> int:
        for page in range(1, 7):
            time.sleep(0.2)
            ctx.progress(page, 6, "pages")
        return self.orders

    @job(each=fetch_orders, needs=fetch_statement, concurrency=3, tolerate=True)
    def match_payments(self, ctx: Context[int]) -> int:
        time.sleep(random.uniform(0.1, 0.4))
        if random.random() < 0.05:
            raise BusinessError(f"No payment matches order {ctx.each_value}.", code="unmatched")
        return ctx.each_value

    @job(each=match_payments, concurrency=1)
    def post_to_ledger(self, ctx: Context[int]) -> int:
        time.sleep(0.12)
        return ctx.each_value

    @job(needs=fetch_orders)
    def count_stock(self, ctx: Context) -> dict[str, int]:
        time.sleep(1.5)
        return {"sold": len(ctx.output["fetch_orders"])}

    @job(each=lambda ctx: [{"sku": f"sku-{n}"} for n in range(500)], batch=100, tolerate=True)
    def check_prices(self, ctx: Context[dict[str, str]]) -> int:
        time.sleep(0.002)
        if ctx.each_value["sku"] == "sku-404":
            raise BusinessError("sku-404 has no price.", code="unpriced")
        return random.randint(1, 99)

    @job(needs=[post_to_ledger, count_stock, check_prices])
    def write_summary(self, ctx: Context) -> dict[str, int]:
        return {
            "posted": len(ctx.output["post_to_ledger"]),
            "unmatched": len(ctx.failures["match_payments"]),
        }

    @job(needs=write_summary, when=lambda ctx: ctx.arguments.notify)
    def notify_finance(self, ctx: Context) -> None:
        time.sleep(0.3)
