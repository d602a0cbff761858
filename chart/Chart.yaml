apiVersion: v2
name: protofed
description: Federated learning for factories whose faults keep changing
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
