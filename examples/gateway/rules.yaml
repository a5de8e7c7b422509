# Save this file, and the gateway applies it within three seconds.
exempt:
  - path: GET /healthz

rules:
  # Slow down password guessing.
  - name: login
    match: POST /login
    rate: 5/min

  # Each API key has its own bucket. Short bursts past it are held, not refused.
  - name: api
    match: /api/
    key: header:X-Api-Key
    rate: 10/s
    burst: 20
    max_wait: 1s

  # A bound for each address, whatever keys it sends.
  - name: per-address
    rate: 1000/min

  # On trial: /metrics shows what it would refuse.
  - name: overall
    key: global
    rate: 500/s
    shadow: true
