# Stands in for Envoy's official image: the same path, and arguments that start with a dash go to Envoy.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
COPY envoy /usr/local/bin/envoy
ENTRYPOINT ["sh", "-c", "case $1 in -*) set -- envoy \"$@\";; esac; exec \"$@\"", "entrypoint"]
CMD ["envoy", "-c", "/etc/envoy/envoy.yaml"]
