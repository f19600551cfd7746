# The password goes in on standard input, where no process list shows it, and as a hash, which needs no quoting.
: "${PASSWORD:?the password in quotas.passwordSecret is empty}"
hash=$(printf %s "$PASSWORD" | sha256sum | cut -c1-64)
exec valkey-server - "$@" <<END
user default on #$hash ~* &* +@all -@admin
END
