rules:
  - name: login
    match: POST /login
    rate: 5 per minute
  - name: api
    match: /api/
    key: header:X-Api-Key
    rate: 10/s
    burst: 20
