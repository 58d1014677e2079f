"""Fits a line with TensorFlow's parameter server strategy.

berth submit -f tensorflow_ps.yaml --wait
"""

import sys

import tensorflow as tf

cluster = tf.distribute.cluster_resolver.TFConfigClusterResolver()
if cluster.task_type != "chief":
    # Berth stops these when the chief has finished.
    tf.distribute.Server(
        cluster.cluster_spec(), cluster.task_type, cluster.task_id, protocol="grpc"
    ).join()

strategy = tf.distribute.ParameterServerStrategy(cluster)
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
with strategy.scope():
    slope = tf.Variable(0.0)


@tf.function
def step() -> None:
    def descend() -> None:
        samples = tf.random.normal([32])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(slope * samples - 3 * samples))
        slope.assign_sub(0.05 * tape.gradient(loss, slope))

    strategy.run(descend)


with tf.summary.create_file_writer(sys.argv[1]).as_default():
    for epoch in range(10):
        for _ in range(10):
            coordinator.schedule(step)
        coordinator.join()
        tf.summary.scalar("slope", slope, step=epoch)
print(f"slope {slope.numpy():.2f} on {slope.device}")
