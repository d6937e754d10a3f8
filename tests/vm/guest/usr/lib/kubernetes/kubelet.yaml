apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
runtimeRequestTimeout: 10m
# The default is under /usr, which is read-only.
volumePluginDir: /var/lib/kubelet/volume-plugins
localStorageCapacityIsolation: false
enableServer: false
makeIPTablesUtilChains: false
# The images are put on the disk beforehand, and could not be pulled again.
imageGCHighThresholdPercent: 100
# The guests have no name server.
resolvConf: ""
