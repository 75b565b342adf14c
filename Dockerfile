# Builds an image with parmanad and parmanactl. See "In a container" in docs/operating.md.
FROM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/usr/local/bin/ ./cmd/... && mkdir -m 700 /data && mkdir -m 1777 /out/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /
COPY --from=build --chown=65532:65532 /data /data
USER 65532:65532
ENV PATH=/usr/local/bin PARMANA_DATA=/data PARMANA_LISTEN=:8750
VOLUME /data
EXPOSE 8750
ENTRYPOINT ["parmanad"]
CMD ["serve"]
