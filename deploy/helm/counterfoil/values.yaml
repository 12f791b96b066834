# The image that you built from deploy/Dockerfile and pushed, with its tag.
image: ""
imagePullSecrets: []

# Settings that are not secret, for every part, each named without COUNTERFOIL_.
# For example:
#   LIVE: true
#   KAFKA_BOOTSTRAP: kafka-1.shop.example:9093
#   KAFKA_SECURITY_PROTOCOL: SSL
#   EMAIL_FROM: Shop <receipts@shop.example>
settings: {}

# A Secret whose files are mounted at /etc/counterfoil in every part, such as a private CA.
filesSecret: ""

# Each part's `secret` names a Secret that you create. Its keys are settings with their full names,
# such as COUNTERFOIL_TOKENS. Give each service its own database URL and no other.
# PostgreSQL's certificate is checked. For a private authority, put its file in `filesSecret` and end
# each URL with ?sslrootcert=/etc/counterfoil/ca.pem. For a server with no TLS, use ?sslmode=disable.
parts:
  verifier:
    secret: counterfoil-verifier
    replicas: 2
  receipts:
    secret: counterfoil-receipts
    replicas: 2
  ingest:
    secret: counterfoil-ingest
    replicas: 2
  console:
    secret: counterfoil-console
    replicas: 2

# The migration runs before each install and upgrade. Its Secret holds the three database URLs, and
# Kafka credentials that may create topics.
migrate:
  secret: counterfoil-migrate

resources:
  requests: { cpu: 100m, memory: 256Mi }
  limits: { memory: 512Mi }

# For cloud credentials that are given to a service account, such as an IAM role for SES or MSK.
serviceAccountName: ""

# With a host, an Ingress sends providers' webhooks to ingest. Nothing else leaves the cluster.
webhooks:
  host: ""
  tlsSecret: counterfoil-webhooks-tls
  ingressClassName: ""
  annotations: {}
