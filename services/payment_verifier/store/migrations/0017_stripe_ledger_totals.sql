-- Once a line's figure can no longer change, it is added to its hour's total and marked. The books
-- then work out a figure only for the few lines that are still open.
CREATE TABLE stripe_ledger_totals (
    account      text COLLATE "C" NOT NULL,
    hour         timestamptz NOT NULL,
    asset        text COLLATE "C" NOT NULL,
    figure       text NOT NULL,
    amount_minor numeric NOT NULL,
    PRIMARY KEY (account, hour, asset, figure)
);

ALTER TABLE stripe_ledger_lines ADD COLUMN totalled boolean NOT NULL DEFAULT false;
CREATE INDEX stripe_ledger_lines_open ON stripe_ledger_lines (account, at, line_id)
    WHERE NOT totalled;
CREATE INDEX stripe_ledger_lines_by_figure ON stripe_ledger_lines (account, asset, figure, at)
    WHERE totalled;

-- Stripe's balance transactions are known to list this credit's charge, so the books need not look.
ALTER TABLE credits ADD COLUMN charge_listed boolean NOT NULL DEFAULT false;
CREATE INDEX credits_to_find_at_stripe ON credits (closed_at)
    WHERE network IN ('stripe', 'stripe-test') AND payment_id IS NOT NULL AND NOT charge_listed;
