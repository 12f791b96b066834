{
  "asyncapi": "3.0.0",
  "info": {
    "title": "Counterfoil",
    "version": "1"
  },
  "defaultContentType": "application/json",
  "channels": {
    "payments.submitted.v1": {
      "address": "payments.submitted.v1",
      "messages": {
        "payment.submitted": {
          "summary": "A checkout has submitted a payment, or is about to, or asks us to.",
          "payload": {
            "$ref": "schemas/payment.submitted.v1.json"
          }
        }
      }
    },
    "payments.confirmed.v1": {
      "address": "payments.confirmed.v1",
      "messages": {
        "payment.confirmed": {
          "summary": "The immutable snapshot of a proven payment. Fulfil if `fulfils_order`, once for each key.",
          "payload": {
            "$ref": "schemas/payment.confirmed.v1.json"
          }
        }
      }
    },
    "payments.status.v1": {
      "address": "payments.status.v1",
      "messages": {
        "payment.refused": {
          "summary": "A submitted message was not taken. This says nothing about the money.",
          "payload": {
            "$ref": "schemas/payment.refused.v1.json"
          }
        },
        "payment.status": {
          "summary": "A payment's state changed.",
          "payload": {
            "$ref": "schemas/payment.status.v1.json"
          }
        }
      }
    },
    "payments.adjusted.v1": {
      "address": "payments.adjusted.v1",
      "messages": {
        "payment.adjusted": {
          "summary": "A refund or dispute appeared or changed. Keep the latest for each `adjustment_id`.",
          "payload": {
            "$ref": "schemas/payment.adjusted.v1.json"
          }
        }
      }
    },
    "refunds.submitted.v1": {
      "address": "refunds.submitted.v1",
      "messages": {
        "refund.submitted": {
          "summary": "The shop has submitted a refund, or is about to, or asks us to.",
          "payload": {
            "$ref": "schemas/refund.submitted.v1.json"
          }
        }
      }
    },
    "payments.decisions.v1": {
      "address": "payments.decisions.v1",
      "messages": {
        "message.withheld": {
          "summary": "A posted payment or refund was not copied to Kafka, because its memo is an email address.",
          "payload": {
            "$ref": "schemas/message.withheld.v1.json"
          }
        },
        "operator.decided": {
          "summary": "An operator made a decision, which a database that is restored from a backup reads back.",
          "payload": {
            "$ref": "schemas/operator.decided.v1.json"
          }
        }
      }
    },
    "republish.requested.v1": {
      "address": "republish.requested.v1",
      "messages": {
        "republish.requested": {
          "summary": "Kafka lost events before the receipt sender read them, and it asks for them again.",
          "payload": {
            "$ref": "schemas/republish.requested.v1.json"
          }
        }
      }
    },
    "orders.revised.v1": {
      "address": "orders.revised.v1",
      "messages": {
        "order.revised": {
          "summary": "The basket changed. The revision is kept beside the order's attempts, never merged in.",
          "payload": {
            "$ref": "schemas/order.revised.v1.json"
          }
        }
      }
    },
    "orders.status.v1": {
      "address": "orders.status.v1",
      "messages": {
        "order.revision_resolved": {
          "summary": "The attempts before a revision have settled, so the checkout can act on it.",
          "payload": {
            "$ref": "schemas/order.revision_resolved.v1.json"
          }
        }
      }
    },
    "fulfilment.acknowledged.v1": {
      "address": "fulfilment.acknowledged.v1",
      "messages": {
        "fulfilment.acknowledged": {
          "summary": "Fulfilment has taken the work under a key.",
          "payload": {
            "$ref": "schemas/fulfilment.acknowledged.v1.json"
          }
        }
      }
    },
    "receipts.status.v1": {
      "address": "receipts.status.v1",
      "messages": {
        "receipt.status": {
          "summary": "A receipt's state changed. This says nothing about the payment.",
          "payload": {
            "$ref": "schemas/receipt.status.v1.json"
          }
        }
      }
    },
    "receipts.decisions.v1": {
      "address": "receipts.decisions.v1",
      "messages": {
        "receipts.decided": {
          "summary": "An operator made a decision in the receipt sender.",
          "payload": {
            "$ref": "schemas/receipts.decided.v1.json"
          }
        }
      }
    },
    "recipients.changed.v1": {
      "address": "recipients.changed.v1",
      "messages": {
        "recipients.changed": {
          "summary": "A backup from before this has the wrong recipient, or none, for each of these customers.",
          "payload": {
            "$ref": "schemas/recipients.changed.v1.json"
          }
        }
      }
    },
    "recipients.erased.v1": {
      "address": "recipients.erased.v1",
      "messages": {
        "recipient.erased": {
          "summary": "An address must be forgotten.",
          "payload": {
            "$ref": "schemas/recipient.erased.v1.json"
          }
        }
      }
    },
    "customers.erased.v1": {
      "address": "customers.erased.v1",
      "messages": {
        "customer.erased": {
          "summary": "The free text about these customers, orders and dead letters must be forgotten.",
          "payload": {
            "$ref": "schemas/customer.erased.v1.json"
          }
        }
      }
    },
    "email.events.v1": {
      "address": "email.events.v1",
      "messages": {
        "email.event": {
          "summary": "An authenticated provider event, or one recipient's part of a bounce report.",
          "payload": {
            "$ref": "schemas/email.event.v1.json"
          }
        }
      }
    },
    "stripe.events.v1": {
      "address": "stripe.events.v1",
      "messages": {
        "stripe.event": {
          "summary": "An authenticated Stripe event: ids and type only. It prompts a read and decides nothing.",
          "payload": {
            "$ref": "schemas/stripe.event.v1.json"
          }
        }
      }
    },
    "ingest.decisions.v1": {
      "address": "ingest.decisions.v1",
      "messages": {
        "ingest.decided": {
          "summary": "An operator made a decision in ingest.",
          "payload": {
            "$ref": "schemas/ingest.decided.v1.json"
          }
        }
      }
    }
  },
  "operations": {
    "receive.payments.submitted.v1": {
      "action": "receive",
      "channel": {
        "$ref": "#/channels/payments.submitted.v1"
      }
    },
    "send.payments.confirmed.v1": {
      "action": "send",
      "channel": {
        "$ref": "#/channels/payments.confirmed.v1"
      }
    },
    "send.payments.status.v1": {
      "action": "send",
      "channel": {
        "$ref": "#/channels/payments.status.v1"
      }
    },
    "send.payments.adjusted.v1": {
      "action": "send",
      "channel": {
        "$ref": "#/channels/payments.adjusted.v1"
      }
    },
    "receive.refunds.submitted.v1": {
      "action": "receive",
      "channel": {
        "$ref": "#/channels/refunds.submitted.v1"
      }
    },
    "send.payments.decisions.v1": {
      "action": "send",
      "channel": {
        "$ref": "#/channels/payments.decisions.v1"
      }
    },
    "send.republish.requested.v1": {
      "action": "send",
      "channel": {
        "$ref": "#/channels/republish.requested.v1"
      }
    },
    "receive.orders.revised.v1": {
      "action": "receive",
      "channel": {
        "$ref": "#/channels/orders.revised.v1"
      }
    },
    "send.orders.status.v1": {
      "action": "send",
      "channel": {
        "$ref": "#/channels/orders.status.v1"
      }
    },
    "receive.fulfilment.acknowledged.v1": {
      "action": "receive",
      "channel": {
        "$ref": "#/channels/fulfilment.acknowledged.v1"
      }
    },
    "send.receipts.status.v1": {
      "action": "send",
      "channel": {
        "$ref": "#/channels/receipts.status.v1"
      }
    },
    "send.receipts.decisions.v1": {
      "action": "send",
      "channel": {
        "$ref": "#/channels/receipts.decisions.v1"
      }
    },
    "send.recipients.changed.v1": {
      "action": "send",
      "channel": {
        "$ref": "#/channels/recipients.changed.v1"
      }
    },
    "send.recipients.erased.v1": {
      "action": "send",
      "channel": {
        "$ref": "#/channels/recipients.erased.v1"
      }
    },
    "send.customers.erased.v1": {
      "action": "send",
      "channel": {
        "$ref": "#/channels/customers.erased.v1"
      }
    },
    "send.email.events.v1": {
      "action": "send",
      "channel": {
        "$ref": "#/channels/email.events.v1"
      }
    },
    "send.stripe.events.v1": {
      "action": "send",
      "channel": {
        "$ref": "#/channels/stripe.events.v1"
      }
    },
    "send.ingest.decisions.v1": {
      "action": "send",
      "channel": {
        "$ref": "#/channels/ingest.decisions.v1"
      }
    }
  }
}
