# Every field and form that the first release read. It must go on meaning the same.
rules:
  - name: sign-in
    match: POST /session
    rate: 2/min
  - name: starter
    match: /v2/
    when: {header:X-Tier: [starter, demo]}
    key: header:X-Token
    rate: 1/s
    burst: 3
    max_wait: 1500ms
  - name: reports
    match: GET files.example.org/reports/{id}
    when:
      query:as: csv
    key: [ip, query:team]
    rate: 4/day
    algorithm: fixed-window
  - name: per-address
    rate: 9 per hour
    algorithm: sliding-log
  - name: shut
    match: /internal/
    rate: 0/s
  - name: everybody
    key: global
    rate: 1/min
    shadow: true
