"""How a snapshot is stored: once for its payment, and compressed."""

from counterfoil_chassis.db.compressed_json import CompressedJson

# Stored snapshots cannot be read without exactly these bytes. A new field needs no change here.
SNAPSHOT = CompressedJson(
    b'"message_type":"donation","items":[{"name":"","quantity":1,"unit_amount":"","tax_rate":null}]'
    b',"taxes":[{"name":"VAT","rate":"20","amount":".00"}],"network":"stripe","tx_hash":"pi_3'
    b'","fee_bump_hash":null,"ledger":null,"payer":null,"fee_account":null,"fee_charged":null,'
    b'"received":[{"destination":"stripe","asset":"USD","amount":".00","amount_minor":00,"label":'
    b'null}],"amount_refunded_minor":0,"receipt_key":"receipt:stripe:pi_3'
    b'"asset":"USDC:GA5ZSEJYB37JRC5AVCIA5MOP4RHTM335X2KGX3IHOJAPP5RE34K4KZVN","asset":"native",'
    b'{"type":"payment.confirmed","version":1,"event_id":"evt_","occurred_at":"2027-01-01T00:00:00Z'
    b'","state_version":2,"payment_id":"","order_id":"order-","customer_id":"","receipt":true,'
    b'"message_type":"purchase","description":null,"metadata":{},"items":[],"taxes":[],"brand":null'
    b',"unusable_fields":[],"expected_total":".0000000","expected_asset":"native","reason":"matched'
    b'","network":"public","tx_hash":"","fee_bump_hash":null,"ledger":,"closed_at":"","payer":"G'
    b'","fee_account":"G","fee_charged":"100","received":[{"destination":"G","asset":"native",'
    b'"amount":".0000000","amount_minor":null,"label":null,"credit_id":":0","tx_hash":"","payer":"G'
    b'"}],"amount_refunded_minor":null,"receipt_key":"receipt:public::purchase:v1",'
    b'"fulfilment_key":"fulfil:order-","fulfils_order":true}'
)
