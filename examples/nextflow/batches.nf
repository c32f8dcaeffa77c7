// nextflow run batches.nf -work-dir s3://work/run1 --outdir s3://results/run1

include { OUTHAUL } from './outhaul.nf'

params.outdir = 'results'

process ALIGN {
    tag "${sample}"

    input:
    val sample

    output:
    tuple val(sample), path("${sample}.bam")

    script:
    """
    echo reads > ${sample}.bam
    """
}

workflow {
    bams = ALIGN(channel.of('s1', 's2', 's3'))
    OUTHAUL(bams.map { sample, bam -> [bam, "${params.outdir}/bams/${sample}/"] }, 500)
}
