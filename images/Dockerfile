# With a registry: docker build -t pinfold-base:local images/
# Without one, `./dev image` makes the same. Pinfold supplies the user, the entry point and the workspace.
FROM debian:bookworm-slim
COPY packages.txt finish.sh /tmp/
RUN apt-get update \
 && xargs apt-get install -y --no-install-recommends </tmp/packages.txt \
 && sh /tmp/finish.sh \
 && rm -rf /var/lib/apt/lists/* /tmp/*
