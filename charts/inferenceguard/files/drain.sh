# Envoy's preStop hook. Envoy exits at once on SIGTERM, so this returns only when no request is open.
# $1 is how long to keep taking connections while Services forget this pod.
admin() {
  exec 3<>/dev/tcp/127.0.0.1/9900 || return
  printf '%s HTTP/1.1\r\nHost: admin\r\nContent-Length: 0\r\nConnection: close\r\n\r\n' "$1" >&3
  cat <&3
}

admin 'POST /healthcheck/fail'  # From here, each answer tells its client to close the connection.
sleep "$1"
# An idle connection can still bring one more request, so nothing may delay the exit after the last look.
# The second gauge counts the bytes that a slow reader has yet to take.
while admin 'GET /stats?filter=^http.public.downstream_(rq_active|cx_tx_bytes_buffered)$' | grep -q '^http.*: [1-9]'; do
  sleep 1
done
