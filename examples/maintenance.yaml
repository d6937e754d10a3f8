# A firmware tool creates this, waits for the condition Ready, does its work, and deletes it.
apiVersion: haulout.dev/v1alpha1
kind: HostMaintenance
metadata:
  name: node-7-firmware
spec:
  nodeName: node-7
  reason: Update the BIOS
  expectedSeconds: 3600
