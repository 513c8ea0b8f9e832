# Go cross-compiles, so the build runs on the builder's own processor whatever the image is for. BuildKit sets
# BUILDPLATFORM and TARGETARCH; the classic builder sets neither, and then both are the builder's.
FROM --platform=${BUILDPLATFORM:-linux} golang:1.26-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags=-s -o /trestle ./cmd/trestle && mkdir /data

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /trestle /trestle
# A volume mounted here, for `serve --data /data`, takes this folder's owner.
COPY --from=build --chown=65532:65532 /data /data
USER 65532:65532
# With these set and no command given, it serves /models/$MODEL_NAME as TensorFlow Serving's image does.
ENV MODEL_BASE_PATH=/models MODEL_NAME=model
EXPOSE 8500 8501
ENTRYPOINT ["/trestle"]
