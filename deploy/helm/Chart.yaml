apiVersion: v2
name: inorder
description: Exact PostgreSQL tables from Kafka events that arrive late, twice or out of order
type: application
version: 0.2.0
appVersion: 0.2.0
