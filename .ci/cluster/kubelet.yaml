apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/cluster/containerd.sock
authentication:
  x509: { clientCAFile: /run/cluster/ca.crt }
  webhook: { enabled: false }
authorization: { mode: AlwaysAllow }
cgroupDriver: cgroupfs
resolvConf: ""
healthzPort: 0
volumePluginDir: /var/lib/kubelet/volume-plugins

# Leave the machine as it is.
protectKernelDefaults: true
makeIPTablesUtilChains: false
failSwapOn: false
oomScoreAdj: 0

# The disk is the machine's, however full, and no image can be pulled again.
evictionHard: { nodefs.available: 100Mi }
imageGCHighThresholdPercent: 100

# A backstop for the tests that fork without end.
podPidsLimit: 5000
