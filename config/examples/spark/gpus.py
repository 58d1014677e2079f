"""Prints the GPU that Spark gives each task."""

from pyspark import SparkContext, TaskContext


def own_gpus(index: int) -> str:
    context = TaskContext.get()
    addresses = context.resources()["gpu"].addresses if context else []
    return f"task {index} has {', '.join(addresses)}"


with SparkContext(appName="gpus") as spark:
    print("\n".join(spark.parallelize(range(4), 4).map(own_gpus).collect()))
