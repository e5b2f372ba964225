FROM debian:12
COPY tally /tmp/tally
RUN chmod -R u=rwX,go=rX /tmp/tally && dpkg-deb --build /tmp/tally /tmp/tally.deb && dpkg --install /tmp/tally.deb
RUN mkdir /app && printf 'heron\nwren\nheron\n' >/app/birds.txt && chown nobody /app
ENV BIRD=heron
WORKDIR /app
