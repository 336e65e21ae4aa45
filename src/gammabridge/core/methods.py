"""The registries. A new method is one file, one config class and one line here."""

from gammabridge.core.registry import Registry

MODELS = Registry(
    "model",
    "gammabridge.models",
    {
        "compact": "gammabridge.nets.compact:Compact",
        "physnet": "gammabridge.nets.physnet:PhysNet",
        "compact-cbn": "gammabridge.nets.compact:CompactCbn",
        "physnet-cbn": "gammabridge.nets.physnet:PhysNetCbn",
        "prime": "gammabridge.nets.prime:Prime",
        "prime-published": "gammabridge.nets.prime:PublishedPrime",
        "trn": "gammabridge.nets.trn:Trn",
        "autoencoder": "gammabridge.nets.compact:CompactWithAutoencoder",
        "forest": "gammabridge.reconstruction.forest_training:Forest",
        "impact": "gammabridge.reconstruction.fit_training:Impact",
        "shower-model": "gammabridge.reconstruction.fit_training:ShowerModel",
        "freepact": "gammabridge.reconstruction.fit_training:FreePact",
        "stereo": "gammabridge.nets.stereo:Stereo",
        "gnn": "gammabridge.nets.gnn:Gnn",
        "cnn-rnn": "gammabridge.nets.cnn_rnn:CnnRnn",
        "channel-stack": "gammabridge.nets.channel_stack:ChannelStack",
        "stereo-forest": "gammabridge.reconstruction.stereo_forest_training:StereoForest",
    },
)
ADAPTATIONS = Registry(
    "adaptation",
    "gammabridge.adaptations",
    {
        "dann": "gammabridge.adaptation.dann:Dann",
        "cdann": "gammabridge.adaptation.dann:ConditionalDann",
        "deepjdot": "gammabridge.adaptation.deepjdot:DeepJdot",
        "deepcoral": "gammabridge.adaptation.deepcoral:DeepCoral",
        "cdeepjdot": "gammabridge.adaptation.deepjdot:ConditionalDeepJdot",
        "cdeepcoral": "gammabridge.adaptation.deepcoral:ConditionalDeepCoral",
    },
)
BALANCERS = Registry(
    "balancer",
    "gammabridge.balancers",
    {
        "uncertainty": "gammabridge.balancing.uncertainty:Uncertainty",
        "gradnorm": "gammabridge.balancing.gradnorm:GradNorm",
        "fixed": "gammabridge.balancing.fixed:Fixed",
    },
)
