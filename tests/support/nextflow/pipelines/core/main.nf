// In nf-core's style: modules know nothing of publishing, and conf/modules.config decides it by closures.

include { INDEX ; ALIGN ; QC ; QC as QC_TRIMMED ; SUMMARY } from './modules/steps'

workflow {
    def reads = channel.fromPath("${params.reads}/*.fq").map { fq -> [[id: fq.baseName, lane: 1], fq] }
    def index = INDEX(file("${params.reads}/ref.fa"))
    ALIGN(reads, index)
    QC(reads)
    QC_TRIMMED(ALIGN.out.bam)
    SUMMARY(QC.out.folder.map { it[1] }.collect(sort: { it.name }))
    ALIGN.out.bam
        .map { it[0].id }
        .collectFile(storeDir: "${params.outdir}/pipeline_info", name: 'samples.txt', sort: true, newLine: true)
}
