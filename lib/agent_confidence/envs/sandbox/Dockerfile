# The image for `sandbox: docker`. Build it with:
#   docker build -t agent-confidence-sandbox:1 THIS_FOLDER
# The base image and Debian's archive are both taken from one day, which pins every version.
ARG DAY=20250520
FROM debian:bookworm-${DAY}-slim
ARG DAY
ARG ARCHIVE=http://snapshot.debian.org/archive/debian/${DAY}T000000Z

RUN rm -f /etc/apt/sources.list.d/* \
    && echo "deb [check-valid-until=no] ${ARCHIVE} bookworm main" > /etc/apt/sources.list \
    && apt-get -o Acquire::Retries=5 update \
    && DEBIAN_FRONTEND=noninteractive apt-get -o Acquire::Retries=5 install -y --no-install-recommends \
        bc bind9-dnsutils bsdextrautils cpio curl file iputils-ping jq ncal ncompress \
        net-tools netbase procps psmisc python3 rename tree \
    && rm -rf /var/lib/apt/lists/*
