name: memspool
version: "1"
description: A durable queue in front of your memory provider
